-- 2027-01-04 swl_zs0LLzNEOTsQbZz4gz0OSHP7UNxKhgEo
CREATE TABLE public.link_domains (
    name character varying(253) NOT NULL,
    links bigint NOT NULL
);
CREATE TABLE public.link_groups (
    id bigint NOT NULL,
    name character varying(100) NOT NULL,
    imported_visits bigint DEFAULT 0 NOT NULL
);
CREATE TABLE public.link_keys (
    name character varying(100) NOT NULL,
    sha256 character varying(64) NOT NULL,
    role character varying(16) NOT NULL,
    created_at bigint NOT NULL
);
CREATE TABLE public.link_processes (
    name character varying(128) NOT NULL,
    number bigint NOT NULL,
    heartbeats bigint NOT NULL,
    is_connected bigint NOT NULL
);
CREATE TABLE public.link_requests (
    request bigint NOT NULL,
    link_id bigint NOT NULL,
    day bigint NOT NULL
);
CREATE TABLE public.link_search (
    created_at bigint NOT NULL,
    id bigint NOT NULL,
    words text NOT NULL COLLATE pg_catalog."C"
);
CREATE TABLE public.link_sites (
    site character varying(260) NOT NULL
);
CREATE TABLE public.link_state (
    id bigint NOT NULL,
    schema_version bigint NOT NULL,
    turn bigint DEFAULT 0 NOT NULL,
    last_link_id bigint DEFAULT 0 NOT NULL,
    last_group_id bigint DEFAULT 0 NOT NULL,
    default_domain character varying(253) DEFAULT ''::character varying NOT NULL,
    base_path character varying(100) DEFAULT ''::character varying NOT NULL,
    namespace character varying(64) NOT NULL,
    shared_runs bigint DEFAULT 0 NOT NULL,
    solo_runs bigint DEFAULT 0 NOT NULL,
    solo_runs_cleared bigint DEFAULT 0 NOT NULL
);
CREATE TABLE public.link_tombstones (
    id bigint NOT NULL,
    created_at bigint NOT NULL,
    day bigint NOT NULL
);
CREATE TABLE public.links (
    id bigint NOT NULL,
    domain character varying(253) NOT NULL COLLATE pg_catalog."C",
    slug character varying(100) NOT NULL COLLATE pg_catalog."C",
    target text NOT NULL,
    target_host character varying(253) NOT NULL COLLATE pg_catalog."C",
    title text NOT NULL,
    group_id bigint NOT NULL,
    enabled bigint NOT NULL,
    expires_at bigint,
    created_at bigint NOT NULL,
    imported_visits bigint NOT NULL
);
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
CREATE TABLE public.visit_days (
    day bigint NOT NULL,
    subject bigint NOT NULL,
    tally bytea NOT NULL
);
CREATE TABLE public.visit_purges (
    subject bigint NOT NULL,
    day bigint NOT NULL
);
CREATE TABLE public.visit_salts (
    day bigint NOT NULL,
    salt bigint
);
CREATE TABLE public.visit_state (
    id bigint NOT NULL,
    turn bigint DEFAULT 0 NOT NULL
);
CREATE TABLE public.visit_totals (
    subject bigint NOT NULL,
    visits bigint NOT NULL
);
CREATE TABLE public.visit_writers (
    id bigint NOT NULL,
    part bigint NOT NULL,
    day bigint NOT NULL
);
INSERT INTO public.link_domains VALUES ('other.example', 1);
INSERT INTO public.link_groups VALUES (1, 'Shop', 0);
INSERT INTO public.link_keys VALUES ('saved', '9800629d3277956607bef1044b352fe2ffcbaa32226c36d562a0fb2f0ffa00c5', 'admin', 1799096574357);
INSERT INTO public.link_search VALUES (1799096574372, 1, '/home cafe https://to.example/');
INSERT INTO public.link_search VALUES (1799096574410, 2, 'other.example/home  https://to.example/other');
INSERT INTO public.link_search VALUES (1799096574437, 3, '/over  https://to.example/over');
INSERT INTO public.link_search VALUES (1799096574453, 4, '/off  https://to.example/off');
INSERT INTO public.link_sites VALUES ('localhost:18361');
INSERT INTO public.link_state VALUES (1, 2, 7, 4, 1, '', '', 'links-LU3IFQ8m', 0, 1, 0);
INSERT INTO public.links VALUES (1, '', 'home', 'https://to.example/', 'to.example', 'Café', 1, 1, NULL, 1799096574372, 0);
INSERT INTO public.links VALUES (2, 'other.example', 'home', 'https://to.example/other', 'to.example', '', 0, 1, NULL, 1799096574410, 0);
INSERT INTO public.links VALUES (3, '', 'over', 'https://to.example/over', 'to.example', '', 0, 1, 1577836800000, 1799096574437, 0);
INSERT INTO public.links VALUES (4, '', 'off', 'https://to.example/off', 'to.example', '', 0, 0, NULL, 1799096574453, 0);
INSERT INTO public.seawall_stripes_v1 VALUES (39, 1799096574223106);
INSERT INTO public.seawall_stripes_v1 VALUES (62, 1799096574490147);
INSERT INTO public.seawall_stripes_v1 VALUES (50, 1799096575567288);
INSERT INTO public.visit_days VALUES (20822, 1, '\x029502000181a16591ced822f9d29482a82864697265637429920101ac6e6577732e6578616d706c6592010181a746697265666f7892020281a54c696e757892020281a76465736b746f70920202');
INSERT INTO public.visit_days VALUES (20822, -1, '\x029502000181a165909482a82864697265637429920101ac6e6577732e6578616d706c6592010181a746697265666f7892020281a54c696e757892020281a76465736b746f70920202');
INSERT INTO public.visit_salts VALUES (20822, 327103590079426725);
INSERT INTO public.visit_state VALUES (1, 3);
INSERT INTO public.visit_totals VALUES (1, 2);
INSERT INTO public.visit_totals VALUES (-1, 2);
INSERT INTO public.visit_writers VALUES (1979639100837721160, 1, 20822);
ALTER TABLE ONLY public.link_domains
    ADD CONSTRAINT link_domains_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.link_groups
    ADD CONSTRAINT link_groups_name_key UNIQUE (name);
ALTER TABLE ONLY public.link_groups
    ADD CONSTRAINT link_groups_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.link_keys
    ADD CONSTRAINT link_keys_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.link_keys
    ADD CONSTRAINT link_keys_sha256_key UNIQUE (sha256);
ALTER TABLE ONLY public.link_processes
    ADD CONSTRAINT link_processes_pkey PRIMARY KEY (name);
ALTER TABLE ONLY public.link_requests
    ADD CONSTRAINT link_requests_pkey PRIMARY KEY (request, link_id);
ALTER TABLE ONLY public.link_search
    ADD CONSTRAINT link_search_pkey PRIMARY KEY (created_at, id);
ALTER TABLE ONLY public.link_sites
    ADD CONSTRAINT link_sites_pkey PRIMARY KEY (site);
ALTER TABLE ONLY public.link_state
    ADD CONSTRAINT link_state_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.link_tombstones
    ADD CONSTRAINT link_tombstones_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.links
    ADD CONSTRAINT links_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.links
    ADD CONSTRAINT links_slug_domain_key UNIQUE (slug, domain);
ALTER TABLE ONLY public.seawall_claims_v1
    ADD CONSTRAINT seawall_claims_v1_namespace_name_place_key UNIQUE (namespace, name, place);
ALTER TABLE ONLY public.seawall_claims_v1
    ADD CONSTRAINT seawall_claims_v1_pkey PRIMARY KEY (client, number);
ALTER TABLE ONLY public.seawall_outbox_v1
    ADD CONSTRAINT seawall_outbox_v1_pkey PRIMARY KEY (namespace, id);
ALTER TABLE ONLY public.seawall_stripes_v1
    ADD CONSTRAINT seawall_stripes_v1_pkey PRIMARY KEY (stripe);
ALTER TABLE ONLY public.visit_days
    ADD CONSTRAINT visit_days_pkey PRIMARY KEY (day, subject);
ALTER TABLE ONLY public.visit_purges
    ADD CONSTRAINT visit_purges_pkey PRIMARY KEY (subject);
ALTER TABLE ONLY public.visit_salts
    ADD CONSTRAINT visit_salts_pkey PRIMARY KEY (day);
ALTER TABLE ONLY public.visit_state
    ADD CONSTRAINT visit_state_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.visit_totals
    ADD CONSTRAINT visit_totals_pkey PRIMARY KEY (subject);
ALTER TABLE ONLY public.visit_writers
    ADD CONSTRAINT visit_writers_pkey PRIMARY KEY (id);
CREATE INDEX links_by_group_and_age ON public.links USING btree (group_id, created_at, id);
CREATE INDEX links_by_target_host ON public.links USING btree (target_host);
