-- 2027-01-04 swl_L4dC8D4ydcxICQR1d9QlLbCraQ2b5WM4
CREATE TABLE `link_domains` (
  `name` varchar(253) NOT NULL,
  `links` bigint(20) NOT NULL,
  PRIMARY KEY (`name`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT INTO `link_domains` VALUES
('other.example',1);
CREATE TABLE `link_groups` (
  `id` bigint(20) NOT NULL,
  `name` varchar(100) NOT NULL,
  PRIMARY KEY (`id`),
  UNIQUE KEY `name` (`name`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT INTO `link_groups` VALUES
(1,'Shop');
CREATE TABLE `link_keys` (
  `name` varchar(100) NOT NULL,
  `sha256` varchar(64) NOT NULL,
  `role` varchar(16) NOT NULL,
  `created_at` bigint(20) NOT NULL,
  PRIMARY KEY (`name`),
  UNIQUE KEY `sha256` (`sha256`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT INTO `link_keys` VALUES
('saved','84bc075baf1f17a5f2e2eb6adb204676e238d519bb4388cb0f47c620cc7cf141','admin',1799075064209);
CREATE TABLE `link_sites` (
  `site` varchar(260) NOT NULL,
  PRIMARY KEY (`site`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT INTO `link_sites` VALUES
('localhost:20724');
CREATE TABLE `link_state` (
  `id` bigint(20) NOT NULL,
  `schema_version` bigint(20) NOT NULL,
  `turn` bigint(20) NOT NULL DEFAULT 0,
  `last_link_id` bigint(20) NOT NULL DEFAULT 0,
  `last_group_id` bigint(20) NOT NULL DEFAULT 0,
  `default_domain` varchar(253) NOT NULL DEFAULT '',
  `namespace` varchar(64) NOT NULL,
  `shared_runs` bigint(20) NOT NULL DEFAULT 0,
  `solo_runs` bigint(20) NOT NULL DEFAULT 0,
  `solo_runs_cleared` bigint(20) NOT NULL DEFAULT 0,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT INTO `link_state` VALUES
(1,1,6,4,1,'','links-BxWBt2vn',0,1,0);
CREATE TABLE `link_texts` (
  `id` bigint(20) NOT NULL,
  `words` text NOT NULL,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT INTO `link_texts` VALUES
(1,'/home café https://to.example/'),
(2,'other.example/home  https://to.example/other'),
(3,'/over  https://to.example/over'),
(4,'/off  https://to.example/off');
CREATE TABLE `links` (
  `id` bigint(20) NOT NULL,
  `domain` varchar(253) NOT NULL,
  `slug` varchar(100) NOT NULL,
  `target` text NOT NULL,
  `target_host` varchar(253) NOT NULL,
  `title` text NOT NULL,
  `group_id` bigint(20) NOT NULL,
  `enabled` bigint(20) NOT NULL,
  `expires_at` bigint(20) DEFAULT NULL,
  `created_at` bigint(20) NOT NULL,
  `imported_visits` bigint(20) NOT NULL,
  PRIMARY KEY (`id`),
  UNIQUE KEY `slug` (`slug`,`domain`),
  KEY `links_by_group` (`group_id`,`id`),
  KEY `links_by_target_host` (`target_host`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT INTO `links` VALUES
(1,'','home','https://to.example/','to.example','Café',1,1,NULL,1799075064222,0),
(2,'other.example','home','https://to.example/other','to.example','',0,1,NULL,1799075064253,0),
(3,'','over','https://to.example/over','to.example','',0,1,1577836800000,1799075064263,0),
(4,'','off','https://to.example/off','to.example','',0,0,NULL,1799075064272,0);
CREATE TABLE `seawall_claims_v1` (
  `namespace` varbinary(100) NOT NULL,
  `name` varbinary(1024) NOT NULL,
  `place` bigint(20) NOT NULL,
  `client` bigint(20) NOT NULL,
  `number` bigint(20) NOT NULL,
  `mode` bigint(20) NOT NULL,
  `permits` bigint(20) NOT NULL,
  `permit_limit` bigint(20) NOT NULL,
  `queued_at` bigint(20) NOT NULL,
  `expires_at` bigint(20) NOT NULL,
  `revoked` bigint(20) NOT NULL,
  `pid` bigint(20) NOT NULL,
  `host` varbinary(64) NOT NULL,
  PRIMARY KEY (`client`,`number`),
  UNIQUE KEY `namespace` (`namespace`,`name`,`place`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
CREATE TABLE `seawall_outbox_v1` (
  `namespace` varchar(200) NOT NULL,
  `id` varchar(32) NOT NULL,
  `body` text NOT NULL,
  `repeat_after_ms` bigint(20) NOT NULL,
  `due_at_ms` bigint(20) NOT NULL,
  PRIMARY KEY (`namespace`,`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
CREATE TABLE `seawall_stripes_v1` (
  `stripe` bigint(20) NOT NULL,
  `last_place` bigint(20) NOT NULL,
  PRIMARY KEY (`stripe`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `seawall_stripes_v1` VALUES
(39,1799075064119199),
(50,1799075065194529),
(62,1799075064296448);
CREATE TABLE `visit_days` (
  `day` bigint(20) NOT NULL,
  `subject` bigint(20) NOT NULL,
  `tally` mediumblob NOT NULL,
  PRIMARY KEY (`day`,`subject`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT INTO `visit_days` VALUES
(20822,-1,0x0194020081A16591CE43E61FFF949292A828646972656374290192AC6E6577732E6578616D706C65019192A746697265666F78029192A54C696E7578029192A76465736B746F7002),
(20822,1,0x0194020081A16591CE43E61FFF949292A828646972656374290192AC6E6577732E6578616D706C65019192A746697265666F78029192A54C696E7578029192A76465736B746F7002);
CREATE TABLE `visit_purges` (
  `subject` bigint(20) NOT NULL,
  `day` bigint(20) NOT NULL,
  PRIMARY KEY (`subject`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
CREATE TABLE `visit_salts` (
  `day` bigint(20) NOT NULL,
  `salt` bigint(20) DEFAULT NULL,
  PRIMARY KEY (`day`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT INTO `visit_salts` VALUES
(20822,-7269980914831971963);
CREATE TABLE `visit_state` (
  `id` bigint(20) NOT NULL,
  `turn` bigint(20) NOT NULL DEFAULT 0,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT INTO `visit_state` VALUES
(1,2);
CREATE TABLE `visit_totals` (
  `subject` bigint(20) NOT NULL,
  `visits` bigint(20) NOT NULL,
  PRIMARY KEY (`subject`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT INTO `visit_totals` VALUES
(-1,2),
(1,2);
CREATE TABLE `visit_writers` (
  `id` bigint(20) NOT NULL,
  `part` bigint(20) NOT NULL,
  `day` bigint(20) NOT NULL,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT INTO `visit_writers` VALUES
(2889664844409457253,2,20822);
