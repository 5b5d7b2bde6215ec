CREATE TABLE public.seawall_claims_v1 (
    namespace text NOT NULL,
    name bytea NOT NULL,
    place bigint NOT NULL,
    client bigint NOT NULL,
    number bigint NOT NULL,
    mode bigint NOT NULL,
    permits bigint NOT NULL,
    permit_limit bigint NOT NULL,
    queued_at bigint NOT NULL,
    expires_at bigint NOT NULL,
    revoked bigint NOT NULL,
    pid bigint NOT NULL,
    host bytea NOT NULL
);
CREATE TABLE public.seawall_outbox_v1 (
    namespace character varying(200) NOT NULL,
    id character varying(32) NOT NULL,
    body text NOT NULL,
    repeat_after_ms bigint NOT NULL,
    due_at_ms bigint NOT NULL
);
CREATE TABLE public.seawall_stripes_v1 (
    stripe bigint NOT NULL,
    last_place bigint NOT NULL
);
INSERT INTO public.seawall_claims_v1 VALUES ('seawall', '\x646f6f72', 1799075026673470, 6553662157970909730, 1, 1, 0, 0, 1799075026673470, 4102444800000000, 0, 27773, '\x766d');
INSERT INTO public.seawall_claims_v1 VALUES ('seawall', '\x6d656e75', 1799075026679385, 6553662157970909730, 2, 3, 0, 0, 1799075026679385, 4102444800000000, 0, 27773, '\x766d');
INSERT INTO public.seawall_claims_v1 VALUES ('seawall', '\x7365617473', 1799075026683216, 6553662157970909730, 3, 4, 2, 3, 1799075026683216, 4102444800000000, 0, 27773, '\x766d');
INSERT INTO public.seawall_claims_v1 VALUES ('seawall', '\x6d656e75', 1799075026696459, 6553662157970909730, 4, 2, 0, 0, 1799075026696459, 4102444800000000, 0, 27773, '\x766d');
INSERT INTO public.seawall_outbox_v1 VALUES ('73656177616c6c', '0006643fcbe45d3535bf3f4d679814e1', '010104726f777300000006000131000132', 0, 0);
INSERT INTO public.seawall_stripes_v1 VALUES (17, 1799075026673470);
INSERT INTO public.seawall_stripes_v1 VALUES (46, 1799075026683216);
INSERT INTO public.seawall_stripes_v1 VALUES (30, 1799075026696459);
ALTER TABLE ONLY public.seawall_claims_v1
    ADD CONSTRAINT seawall_claims_v1_namespace_name_place_key UNIQUE (namespace, name, place);
ALTER TABLE ONLY public.seawall_claims_v1
    ADD CONSTRAINT seawall_claims_v1_pkey PRIMARY KEY (client, number);
ALTER TABLE ONLY public.seawall_outbox_v1
    ADD CONSTRAINT seawall_outbox_v1_pkey PRIMARY KEY (namespace, id);
ALTER TABLE ONLY public.seawall_stripes_v1
    ADD CONSTRAINT seawall_stripes_v1_pkey PRIMARY KEY (stripe);
