-- 2027-01-04 swl_43XGeGOQF0gjxe4F5avqxPmWVu5yXIAG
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
  `imported_visits` bigint(20) NOT NULL DEFAULT 0,
  PRIMARY KEY (`id`),
  UNIQUE KEY `name` (`name`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT INTO `link_groups` VALUES
(1,'Shop',0);
CREATE TABLE `link_keys` (
  `name` varchar(100) NOT NULL,
  `sha256` varchar(64) NOT NULL,
  `role` varchar(16) NOT NULL,
  `created_at` bigint(20) NOT NULL,
  PRIMARY KEY (`name`),
  UNIQUE KEY `sha256` (`sha256`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT INTO `link_keys` VALUES
('saved','178f31fb12ddce953065f86606298c071ed154927ccfc295703e762ae0b654b2','admin',1799096573912);
CREATE TABLE `link_processes` (
  `name` varchar(128) NOT NULL,
  `number` bigint(20) NOT NULL,
  `heartbeats` bigint(20) NOT NULL,
  `is_connected` bigint(20) NOT NULL,
  PRIMARY KEY (`name`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
CREATE TABLE `link_requests` (
  `request` bigint(20) NOT NULL,
  `link_id` bigint(20) NOT NULL,
  `day` bigint(20) NOT NULL,
  PRIMARY KEY (`request`,`link_id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
CREATE TABLE `link_search` (
  `created_at` bigint(20) NOT NULL,
  `id` bigint(20) NOT NULL,
  `words` text NOT NULL,
  PRIMARY KEY (`created_at`,`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT INTO `link_search` VALUES
(1799096573929,1,'/home cafe https://to.example/'),
(1799096573964,2,'other.example/home  https://to.example/other'),
(1799096573993,3,'/over  https://to.example/over'),
(1799096574011,4,'/off  https://to.example/off');
CREATE TABLE `link_sites` (
  `site` varchar(260) NOT NULL,
  PRIMARY KEY (`site`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT INTO `link_sites` VALUES
('localhost:27396');
CREATE TABLE `link_state` (
  `id` bigint(20) NOT NULL,
  `schema_version` bigint(20) NOT NULL,
  `turn` bigint(20) NOT NULL DEFAULT 0,
  `last_link_id` bigint(20) NOT NULL DEFAULT 0,
  `last_group_id` bigint(20) NOT NULL DEFAULT 0,
  `default_domain` varchar(253) NOT NULL DEFAULT '',
  `base_path` varchar(100) NOT NULL DEFAULT '',
  `namespace` varchar(64) NOT NULL,
  `shared_runs` bigint(20) NOT NULL DEFAULT 0,
  `solo_runs` bigint(20) NOT NULL DEFAULT 0,
  `solo_runs_cleared` bigint(20) NOT NULL DEFAULT 0,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT INTO `link_state` VALUES
(1,2,7,4,1,'','','links-uiDmZO1W',0,1,0);
CREATE TABLE `link_tombstones` (
  `id` bigint(20) NOT NULL,
  `created_at` bigint(20) NOT NULL,
  `day` bigint(20) NOT NULL,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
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
  KEY `links_by_group_and_age` (`group_id`,`created_at`,`id`),
  KEY `links_by_target_host` (`target_host`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT INTO `links` VALUES
(1,'','home','https://to.example/','to.example','Café',1,1,NULL,1799096573929,0),
(2,'other.example','home','https://to.example/other','to.example','',0,1,NULL,1799096573964,0),
(3,'','over','https://to.example/over','to.example','',0,1,1577836800000,1799096573993,0),
(4,'','off','https://to.example/off','to.example','',0,0,NULL,1799096574011,0);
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
(39,1799096573841437),
(50,1799096575185164),
(62,1799096574049429);
CREATE TABLE `visit_days` (
  `day` bigint(20) NOT NULL,
  `subject` bigint(20) NOT NULL,
  `tally` mediumblob NOT NULL,
  PRIMARY KEY (`day`,`subject`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT INTO `visit_days` VALUES
(20822,-1,0x029502000181A165909482A82864697265637429920101AC6E6577732E6578616D706C6592010181A746697265666F7892020281A54C696E757892020281A76465736B746F70920202),
(20822,1,0x029502000181A16591CE8941533B9482A82864697265637429920101AC6E6577732E6578616D706C6592010181A746697265666F7892020281A54C696E757892020281A76465736B746F70920202);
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
(20822,-5634251471274725377);
CREATE TABLE `visit_state` (
  `id` bigint(20) NOT NULL,
  `turn` bigint(20) NOT NULL DEFAULT 0,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_bin;
INSERT INTO `visit_state` VALUES
(1,3);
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
(6140319175564254005,1,20822);
