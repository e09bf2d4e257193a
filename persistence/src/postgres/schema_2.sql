-- Format 2 changes no table. Its records hold events that a node of format 1 cannot read, so none
-- may still run. A node that was killed does not renew its lease, and is waited out.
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
