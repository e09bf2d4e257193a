-- Text is stored as bytes, so that NUL and any encoding survive, and is indexed by its hash, so
-- that any length does. An unsigned 64-bit number is stored as the bigint with the same bits.
--
-- A plan may be made while a table is nearly empty and used until it is next analysed. So no
-- statement leaves the planner a join order to choose, and an index that is declared partial on
-- its first column being present is one that only queries on that column can use.

CREATE TABLE oda_nodes (
    id bigint PRIMARY KEY,
    expires_at timestamptz NOT NULL
);

-- An append changes no indexed column, so its update stays on the row's page.
CREATE TABLE oda_trees (
    id uuid PRIMARY KEY,
    holder bigint,
    epoch bigint NOT NULL,
    resume_at_ms bigint,
    -- resume_at_ms while nobody holds the tree, and otherwise null.
    due_at_ms bigint,
    owner_hash bytea NOT NULL,
    key_hash bytea,
    owner bytea NOT NULL,
    key bytea,
    summary bytea NOT NULL
) WITH (fillfactor = 70);
CREATE INDEX oda_trees_by_owner ON oda_trees (owner_hash, id) WHERE owner_hash IS NOT NULL;
CREATE UNIQUE INDEX oda_trees_by_key ON oda_trees (key_hash) WHERE key_hash IS NOT NULL;
CREATE INDEX oda_trees_by_holder ON oda_trees (holder) WHERE holder IS NOT NULL;
CREATE INDEX oda_trees_due ON oda_trees (due_at_ms) WHERE due_at_ms >= 0;

-- The records after `after_seq` through `last_seq`, as an LZ4 block made of `length` bytes.
CREATE TABLE oda_segments (
    tree uuid,
    node bigint,
    last_seq bigint,
    after_seq bigint NOT NULL,
    length bigint NOT NULL,
    block bytea NOT NULL,
    PRIMARY KEY (tree, node, last_seq)
) WITH (toast_tuple_target = 8160);
ALTER TABLE oda_segments ALTER block SET STORAGE EXTERNAL;

CREATE TABLE oda_snapshots (
    tree uuid,
    node bigint,
    seq bigint NOT NULL,
    length bigint NOT NULL,
    block bytea NOT NULL,
    PRIMARY KEY (tree, node)
);
ALTER TABLE oda_snapshots ALTER block SET STORAGE EXTERNAL;

-- `call` is the asking log's number and then the call's.
CREATE TABLE oda_requests (
    tree uuid,
    call uuid,
    decider_hash bytea NOT NULL,
    decider bytea NOT NULL,
    body bytea NOT NULL,
    PRIMARY KEY (tree, call)
);
CREATE INDEX oda_requests_by_decider ON oda_requests (decider_hash, tree, call)
    WHERE decider_hash IS NOT NULL;

CREATE TABLE oda_blobs (
    digest bytea PRIMARY KEY,
    shared boolean NOT NULL,
    content bytea NOT NULL
);
ALTER TABLE oda_blobs ALTER content SET STORAGE EXTERNAL;

CREATE TABLE oda_tree_blobs (
    tree uuid,
    digest bytea,
    PRIMARY KEY (tree, digest)
);
CREATE INDEX oda_tree_blobs_by_digest ON oda_tree_blobs (digest);

-- An owner's totals are the sums of up to 16 rows, so that commits seldom wait for each other.
CREATE TABLE oda_totals (
    owner_hash bytea,
    slot integer,
    owner bytea NOT NULL,
    input_tokens numeric NOT NULL,
    cached_tokens numeric NOT NULL,
    output_tokens numeric NOT NULL,
    cost_micros numeric NOT NULL,
    PRIMARY KEY (owner_hash, slot)
) WITH (fillfactor = 50);

CREATE TABLE oda_messages (
    recipient bigint REFERENCES oda_nodes ON DELETE CASCADE,
    id bigint GENERATED ALWAYS AS IDENTITY,
    sender bigint NOT NULL,
    body bytea NOT NULL,
    PRIMARY KEY (recipient, id)
);
ALTER TABLE oda_messages ALTER body SET STORAGE EXTERNAL;

CREATE FUNCTION oda_unsigned(bits bigint) RETURNS numeric LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN bits < 0 THEN bits + 18446744073709551616 ELSE bits END
$$;

-- Fails unless the node's lease is running, and keeps the node from being retired until the commit.
CREATE FUNCTION oda_check_lease(me bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM oda_nodes WHERE id = me AND expires_at > clock_timestamp() FOR KEY SHARE;
    IF NOT FOUND THEN
        RAISE 'this node''s lease has lapsed';
    END IF;
END $$;

-- Commits a batch, given as columns; a column ending in `_of` numbers the append of each row.
-- Answers for each append with 0 if it was written, 1 if it is stale, 2 if its key is taken.
CREATE FUNCTION oda_append(
    me bigint,
    trees uuid[], epochs bigint[], resumes bigint[], summaries bytea[],
    new_of integer[], owners bytea[], owner_hashes bytea[], keys bytea[], key_hashes bytea[],
    log_of integer[], log_nodes bigint[], log_positions bigint[],
    segment_of integer[], segment_nodes bigint[], segment_afters bigint[], segment_lasts bigint[],
    segment_lengths bigint[], segment_blocks bytea[],
    snapshot_of integer[], snapshot_nodes bigint[], snapshot_seqs bigint[],
    snapshot_lengths bigint[], snapshot_blocks bytea[],
    request_of integer[], calls uuid[], deciders bytea[], decider_hashes bytea[], bodies bytea[],
    blob_of integer[], digests bytea[], contents bytea[],
    spent_of integer[], inputs bigint[], cacheds bigint[], outputs bigint[], costs bigint[]
) RETURNS integer[] LANGUAGE plpgsql AS $$
DECLARE
    answers integer[] := array_fill(1, ARRAY[cardinality(trees)]);
    is_new boolean[] := array_fill(false, ARRAY[cardinality(trees)]);
    n integer;
    changed record;
BEGIN
    PERFORM oda_check_lease(me);
    FOREACH n IN ARRAY new_of LOOP
        answers[n] := 0;
        is_new[n] := true;
    END LOOP;

    -- The fence. The rows stay locked, so the later statements see all earlier appends to them.
    FOR n IN
        SELECT a.i FROM (
            SELECT * FROM unnest(trees, epochs) WITH ORDINALITY a (tree, epoch, i)
            WHERE NOT is_new[a.i] ORDER BY tree
        ) a CROSS JOIN LATERAL (
            SELECT FROM oda_trees t
            WHERE t.id = a.tree AND t.epoch = a.epoch AND t.holder IS NOT DISTINCT FROM me
            FOR NO KEY UPDATE
        ) fenced
    LOOP
        answers[n] := 0;
    END LOOP;

    FOR n IN
        SELECT l.i FROM unnest(log_of, log_nodes, log_positions) l (i, node, expected)
        WHERE l.expected <> coalesce((
            SELECT s.last_seq FROM oda_segments s WHERE s.tree = trees[l.i] AND s.node = l.node
            ORDER BY s.last_seq DESC LIMIT 1), 0)
    LOOP
        answers[n] := 1;
    END LOOP;

    IF cardinality(blob_of) > 0 THEN
        PERFORM pg_advisory_xact_lock_shared('oda_blobs'::regclass::integer, 0);
        FOR n IN
            SELECT b.i FROM unnest(blob_of, digests, contents) b (i, digest, content)
            WHERE b.content IS NULL AND (SELECT 1 FROM oda_blobs WHERE digest = b.digest) IS NULL
        LOOP
            answers[n] := 1;
        END LOOP;
    END IF;

    IF cardinality(new_of) > 0 THEN
        FOR n IN
            WITH wanted AS (
                SELECT * FROM unnest(new_of, owners, owner_hashes, keys, key_hashes)
                    w (i, owner, owner_hash, key, key_hash)
                WHERE answers[w.i] = 0
            ), made AS (
                INSERT INTO oda_trees
                    (id, holder, epoch, resume_at_ms, owner_hash, key_hash, owner, key, summary)
                SELECT trees[i], me, epochs[i], resumes[i], owner_hash, key_hash, owner, key,
                    coalesce(summaries[i], '')
                FROM wanted ORDER BY key_hash, i
                ON CONFLICT DO NOTHING RETURNING id
            )
            SELECT i FROM wanted WHERE trees[i] NOT IN (SELECT id FROM made)
        LOOP
            answers[n] := CASE WHEN EXISTS (SELECT FROM oda_trees WHERE id = trees[n])
                THEN 1 ELSE 2 END;
        END LOOP;
    END IF;

    FOR changed IN
        SELECT * FROM unnest(trees, resumes, summaries) WITH ORDINALITY h (tree, resume, summary, i)
        WHERE h.summary IS NOT NULL AND answers[h.i] = 0 AND NOT is_new[h.i]
    LOOP
        UPDATE oda_trees SET resume_at_ms = changed.resume, summary = changed.summary
        WHERE id = changed.tree;
    END LOOP;

    INSERT INTO oda_segments (tree, node, after_seq, last_seq, length, block)
    SELECT trees[i], node, after_seq, last_seq, length, block
    FROM unnest(segment_of, segment_nodes, segment_afters, segment_lasts, segment_lengths,
        segment_blocks) s (i, node, after_seq, last_seq, length, block)
    WHERE answers[i] = 0;

    IF cardinality(snapshot_of) > 0 THEN
        INSERT INTO oda_snapshots (tree, node, seq, length, block)
        SELECT trees[i], node, seq, length, block
        FROM unnest(snapshot_of, snapshot_nodes, snapshot_seqs, snapshot_lengths, snapshot_blocks)
            s (i, node, seq, length, block)
        WHERE answers[i] = 0
        ON CONFLICT (tree, node) DO UPDATE
        SET seq = excluded.seq, length = excluded.length, block = excluded.block;
    END IF;

    IF cardinality(request_of) > 0 THEN
        FOR changed IN
            SELECT trees[i] AS tree, call FROM unnest(request_of, calls) c (i, call)
            WHERE answers[i] = 0
        LOOP
            DELETE FROM oda_requests WHERE tree = changed.tree AND call = changed.call;
        END LOOP;
        INSERT INTO oda_requests (tree, call, decider, decider_hash, body)
        SELECT trees[i], call, decider, decider_hash, body
        FROM unnest(request_of, calls, deciders, decider_hashes, bodies)
            r (i, call, decider, decider_hash, body)
        WHERE decider IS NOT NULL AND answers[i] = 0;
    END IF;

    IF cardinality(blob_of) > 0 THEN
        INSERT INTO oda_blobs (digest, shared, content)
        SELECT digest, false, content FROM unnest(blob_of, digests, contents) b (i, digest, content)
        WHERE content IS NOT NULL AND answers[i] = 0 ORDER BY digest
        ON CONFLICT DO NOTHING;
        INSERT INTO oda_tree_blobs (tree, digest)
        SELECT trees[i], digest FROM unnest(blob_of, digests) b (i, digest) WHERE answers[i] = 0
        ON CONFLICT DO NOTHING;
    END IF;

    IF cardinality(spent_of) > 0 THEN
        INSERT INTO oda_totals AS total
        SELECT t.owner_hash, pg_backend_pid() % 16, t.owner, sum(oda_unsigned(s.input)),
            sum(oda_unsigned(s.cached)), sum(oda_unsigned(s.output)), sum(oda_unsigned(s.cost))
        FROM unnest(spent_of, inputs, cacheds, outputs, costs) s (i, input, cached, output, cost)
        CROSS JOIN LATERAL (
            SELECT owner_hash, owner FROM oda_trees WHERE id = trees[s.i] LIMIT 1) t
        WHERE answers[s.i] = 0
        GROUP BY t.owner_hash, t.owner ORDER BY t.owner_hash
        ON CONFLICT (owner_hash, slot) DO UPDATE SET
            input_tokens = total.input_tokens + excluded.input_tokens,
            cached_tokens = total.cached_tokens + excluded.cached_tokens,
            output_tokens = total.output_tokens + excluded.output_tokens,
            cost_micros = total.cost_micros + excluded.cost_micros;
    END IF;
    RETURN answers;
END $$;

-- Answers with the tree's holder after the attempt, or null if there is no such tree.
CREATE FUNCTION oda_claim(me bigint, wanted uuid, new_epoch bigint) RETURNS bigint
LANGUAGE plpgsql AS $$
DECLARE
    other bigint;
BEGIN
    PERFORM oda_check_lease(me);
    LOOP
        SELECT holder INTO other FROM oda_trees WHERE id = wanted;
        IF NOT FOUND THEN
            RETURN NULL;
        ELSIF other <> me
            AND EXISTS (SELECT FROM oda_nodes WHERE id = other AND expires_at > clock_timestamp())
        THEN
            RETURN other;
        END IF;
        UPDATE oda_trees SET holder = me, epoch = new_epoch, due_at_ms = NULL
        WHERE id = wanted AND holder IS NOT DISTINCT FROM other;
        IF FOUND THEN
            RETURN me;
        END IF;
    END LOOP;
END $$;

CREATE FUNCTION oda_release(me bigint, trees uuid[], epochs bigint[]) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    FOR n IN 1 .. cardinality(trees) LOOP
        UPDATE oda_trees SET holder = NULL, due_at_ms = resume_at_ms
        WHERE id = trees[n] AND epoch = epochs[n] AND holder IS NOT DISTINCT FROM me;
    END LOOP;
END $$;

-- Ends the given leases and all that have run out, and frees their trees.
CREATE FUNCTION oda_retire(leaving bigint[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    gone bigint;
BEGIN
    PERFORM FROM oda_nodes WHERE id = ANY (leaving) FOR UPDATE;
    FOR gone IN
        SELECT id FROM oda_nodes WHERE id = ANY (leaving) OR expires_at <= clock_timestamp()
        FOR UPDATE SKIP LOCKED
    LOOP
        UPDATE oda_trees SET holder = NULL, due_at_ms = resume_at_ms WHERE holder = gone;
        DELETE FROM oda_nodes WHERE id = gone;
    END LOOP;
END $$;

-- Answers false if the claim is stale.
CREATE FUNCTION oda_delete(me bigint, doomed uuid, claimed bigint) RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    freed bytea[];
BEGIN
    PERFORM oda_check_lease(me);
    PERFORM FROM oda_trees
    WHERE id = doomed AND epoch = claimed AND holder IS NOT DISTINCT FROM me FOR UPDATE;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    freed := ARRAY(SELECT digest FROM oda_tree_blobs WHERE tree = doomed);
    IF cardinality(freed) > 0 THEN
        -- No commit that refers to a blob is under way while blobs are removed.
        PERFORM pg_advisory_xact_lock('oda_blobs'::regclass::integer, 0);
        DELETE FROM oda_tree_blobs WHERE tree = doomed;
        DELETE FROM oda_blobs b WHERE digest = ANY (freed) AND NOT shared
            AND (SELECT 1 FROM oda_tree_blobs r WHERE r.digest = b.digest LIMIT 1) IS NULL;
    END IF;
    DELETE FROM oda_segments WHERE tree = doomed;
    DELETE FROM oda_snapshots WHERE tree = doomed;
    DELETE FROM oda_requests WHERE tree = doomed;
    DELETE FROM oda_trees WHERE id = doomed;
    RETURN true;
END $$;
