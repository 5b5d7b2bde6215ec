//! A two-level cache and distributed locks that keep a database standing behind Redis.
