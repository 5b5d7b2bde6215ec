CREATE TABLE `seawall_periods_v1` (
  `namespace` varbinary(100) NOT NULL,
  `name` varbinary(1024) NOT NULL,
  `ends_at` bigint(20) NOT NULL,
  PRIMARY KEY (`namespace`,`name`),
  UNIQUE KEY `namespace` (`namespace`,`ends_at`,`name`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_general_ci;
INSERT INTO `seawall_periods_v1` VALUES
(0x73656177616C6C,0x6461696C792F7265706F7274,4102444800000000);
