BEGIN;
CREATE TABLE IF NOT EXISTS public.seawall_changes_v1 (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    rule text NOT NULL,
    body text
);
GRANT SELECT, DELETE ON public.seawall_changes_v1 TO postgres;

-- Adds a row. If no follower deletes them, the oldest rows become one that clears each cache.
CREATE OR REPLACE FUNCTION public.seawall_record_v1(text, text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    newest bigint;
BEGIN
    INSERT INTO public.seawall_changes_v1 (rule, body) VALUES ($1, $2) RETURNING id INTO newest;
    IF newest % 1024 = 0 THEN
        BEGIN
            WITH pruned AS (
                DELETE FROM public.seawall_changes_v1 WHERE id IN (
                    SELECT id FROM public.seawall_changes_v1 WHERE id < newest - 100000 FOR UPDATE SKIP LOCKED
                ) RETURNING rule
            )
            INSERT INTO public.seawall_changes_v1 (rule) SELECT DISTINCT rule FROM pruned;
        EXCEPTION WHEN serialization_failure THEN
            NULL;
        END;
    END IF;
END $$;

-- prices=products:id
CREATE OR REPLACE FUNCTION public.seawall_5cae60618e52ca80() RETURNS trigger
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $seawall_5cae60618e52ca80$
DECLARE
    old_body text;
    new_body text;
BEGIN
    BEGIN
        IF TG_OP IN ('UPDATE', 'DELETE') THEN old_body := json_build_array(OLD."id"::text)::text; END IF;
        IF TG_OP IN ('UPDATE', 'INSERT') THEN new_body := json_build_array(NEW."id"::text)::text; END IF;
    EXCEPTION WHEN undefined_column OR datatype_mismatch THEN
        NULL;
    END;
    PERFORM public.seawall_record_v1('5cae60618e52ca80', coalesce(old_body, new_body));
    IF new_body <> old_body THEN PERFORM public.seawall_record_v1('5cae60618e52ca80', new_body); END IF;
    RETURN NULL;
END $seawall_5cae60618e52ca80$;
REVOKE ALL ON FUNCTION public.seawall_5cae60618e52ca80() FROM PUBLIC;
CREATE OR REPLACE TRIGGER seawall_5cae60618e52ca80 AFTER INSERT OR UPDATE OR DELETE ON public.products
    FOR EACH ROW EXECUTE FUNCTION public.seawall_5cae60618e52ca80();
ALTER TABLE public.products ENABLE ALWAYS TRIGGER seawall_5cae60618e52ca80;
CREATE OR REPLACE TRIGGER seawall_5cae60618e52ca80_truncate AFTER TRUNCATE ON public.products
    FOR EACH STATEMENT EXECUTE FUNCTION public.seawall_5cae60618e52ca80();
ALTER TABLE public.products ENABLE ALWAYS TRIGGER seawall_5cae60618e52ca80_truncate;
COMMIT;