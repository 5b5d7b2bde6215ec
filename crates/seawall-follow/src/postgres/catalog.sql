-- Describes the tables whose quoted names are in $1, and how the publication named $2 has them.
-- Gives a row for each name, in order: a JSON object, or NULL if there is no such table.
SELECT (
    SELECT json_build_object(
        'name', format('%s.%I', root.relnamespace::regnamespace, root.relname),
        'columns', (
            SELECT coalesce(json_agg(json_build_object(
                'number', a.attnum,
                'name', a.attname,
                'type_name', format_type(a.atttypid, a.atttypmod),
                'base_type', base.typname,
                'modifier', greatest(a.atttypmod, own.typtypmod),
                'labels', (
                    SELECT json_object_agg(e.oid, e.enumlabel) FROM pg_enum e
                    WHERE e.enumtypid = base.oid
                ),
                'is_generated', a.attgenerated <> '',
                'is_deterministic', coalesce(
                    (SELECT c.collisdeterministic FROM pg_collation c WHERE c.oid = a.attcollation),
                    true
                )
            ) ORDER BY a.attnum), '[]')
            FROM pg_attribute a
            JOIN pg_type own ON own.oid = a.atttypid
            JOIN pg_type base ON base.oid = coalesce(nullif(own.typbasetype, 0), own.oid)
            WHERE a.attrelid = root.oid AND a.attnum > 0 AND NOT a.attisdropped
        ),
        'parts', (
            WITH RECURSIVE tree(oid) AS (
                SELECT root.oid
                UNION SELECT i.inhrelid FROM pg_inherits i JOIN tree ON i.inhparent = tree.oid
            )
            SELECT json_agg(json_build_object(
                'oid', part.oid::bigint,
                'name', format('%s.%I', part.relnamespace::regnamespace, part.relname),
                'kind', part.relkind,
                'is_partition', part.relispartition,
                'is_logged', part.relpersistence = 'p',
                'file', part.relfilenode::bigint,
                'has_full_identity', part.relreplident = 'f',
                'identity', (
                    SELECT coalesce(json_agg(a.attname ORDER BY a.attnum), '[]')
                    FROM pg_index i
                    JOIN pg_attribute a ON a.attrelid = i.indrelid
                        AND a.attnum = ANY ((i.indkey::int2[])[0:i.indnkeyatts - 1])
                    WHERE i.indrelid = part.oid AND i.indimmediate AND i.indisvalid
                        AND CASE part.relreplident
                            WHEN 'd' THEN i.indisprimary WHEN 'i' THEN i.indisreplident END
                ),
                'membership', (
                    SELECT json_build_object(
                        'oid', r.oid::bigint,
                        -- PostgreSQL 14 has neither of these columns.
                        'is_filtered',
                        coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL
                    )
                    FROM pg_publication_rel r JOIN pg_publication p ON p.oid = r.prpubid
                    WHERE p.pubname = $2 AND r.prrelid = part.oid
                ),
                'triggers', (
                    SELECT coalesce(json_object_agg(t.tgname, t.xmin::text), '{}') FROM pg_trigger t
                    WHERE t.tgrelid = part.oid AND t.tgname LIKE 'seawall%' AND t.tgenabled = 'A'
                )
            ) ORDER BY part.oid)
            FROM tree JOIN pg_class part USING (oid)
        ),
        'publication', (
            SELECT json_build_object(
                'version', p.xmin::text,
                'has_all_tables', p.puballtables,
                'has_all_changes', p.pubinsert AND p.pubupdate AND p.pubdelete AND p.pubtruncate
                    AND NOT p.pubviaroot
            )
            FROM pg_publication p WHERE p.pubname = $2
        )
    )::text
    FROM pg_class root WHERE root.oid = to_regclass(wanted.name)
)
FROM unnest($1::text[]) WITH ORDINALITY AS wanted(name, number)
ORDER BY wanted.number
