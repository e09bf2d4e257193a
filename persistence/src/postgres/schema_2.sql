-- The records of format 2 hold events that a node of format 1 cannot read, so none may still run.
-- A node that was killed does not renew its lease, and is waited out.
DO $$
DECLARE
    last_expiry timestamptz := (SELECT max(expires_at) FROM oda_nodes);
BEGIN
    WHILE EXISTS (SELECT FROM oda_nodes WHERE expires_at > clock_timestamp()) LOOP
        IF EXISTS (SELECT FROM oda_nodes WHERE expires_at > last_expiry) THEN
            RAISE 'nodes of an earlier version of Oda are running; stop them all, then start this one';
        END IF;
        PERFORM pg_sleep(0.1);
    END LOOP;
END $$;

-- The bytes that an owner has stored are the sum of up to 16 rows, as in oda_totals.
CREATE TABLE oda_sizes (
    owner_hash bytea,
    slot integer,
    bytes bigint NOT NULL,
    PRIMARY KEY (owner_hash, slot)
) WITH (fillfactor = 50);

INSERT INTO oda_sizes
SELECT t.owner_hash, 0, sum(part.bytes) FROM (
    SELECT tree, length AS bytes FROM oda_segments
    UNION ALL
    SELECT tree, octet_length(content) FROM oda_tree_blobs JOIN oda_blobs USING (digest)
) part JOIN oda_trees t ON t.id = part.tree
GROUP BY t.owner_hash;

-- Counts the segments, or references to blobs, that a statement added or removed. Their trees and
-- blobs are always written before them, and removed after them.
CREATE FUNCTION oda_count_stored() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    trees uuid[];
    lengths bigint[];
BEGIN
    IF TG_TABLE_NAME = 'oda_segments' THEN
        SELECT array_agg(tree), array_agg(length) INTO trees, lengths FROM changed;
    ELSE
        SELECT array_agg(c.tree),
            array_agg((SELECT octet_length(content) FROM oda_blobs WHERE digest = c.digest))
        INTO trees, lengths FROM changed c;
    END IF;
    INSERT INTO oda_sizes AS size
    SELECT t.owner_hash, pg_backend_pid() % 16,
        coalesce(sum(c.bytes), 0) * CASE TG_OP WHEN 'INSERT' THEN 1 ELSE -1 END
    FROM unnest(trees, lengths) c (tree, bytes)
    CROSS JOIN LATERAL (SELECT owner_hash FROM oda_trees WHERE id = c.tree LIMIT 1) t
    GROUP BY t.owner_hash ORDER BY t.owner_hash
    ON CONFLICT (owner_hash, slot) DO UPDATE SET bytes = size.bytes + excluded.bytes;
    RETURN NULL;
END $$;

CREATE TRIGGER oda_added AFTER INSERT ON oda_segments REFERENCING NEW TABLE AS changed
    FOR EACH STATEMENT EXECUTE FUNCTION oda_count_stored();
CREATE TRIGGER oda_removed AFTER DELETE ON oda_segments REFERENCING OLD TABLE AS changed
    FOR EACH STATEMENT EXECUTE FUNCTION oda_count_stored();
CREATE TRIGGER oda_added AFTER INSERT ON oda_tree_blobs REFERENCING NEW TABLE AS changed
    FOR EACH STATEMENT EXECUTE FUNCTION oda_count_stored();
CREATE TRIGGER oda_removed AFTER DELETE ON oda_tree_blobs REFERENCING OLD TABLE AS changed
    FOR EACH STATEMENT EXECUTE FUNCTION oda_count_stored();
