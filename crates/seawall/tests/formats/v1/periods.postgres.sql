CREATE TABLE public.seawall_periods_v1 (
    namespace text NOT NULL,
    name bytea NOT NULL,
    ends_at bigint NOT NULL
);
INSERT INTO public.seawall_periods_v1 VALUES ('seawall', '\x6461696c792f7265706f7274', 4102444800000000);
ALTER TABLE ONLY public.seawall_periods_v1
    ADD CONSTRAINT seawall_periods_v1_namespace_ends_at_name_key UNIQUE (namespace, ends_at, name);
ALTER TABLE ONLY public.seawall_periods_v1
    ADD CONSTRAINT seawall_periods_v1_pkey PRIMARY KEY (namespace, name);
