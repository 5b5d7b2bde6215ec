BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS seawall_changes_v1 (id INTEGER PRIMARY KEY, rule TEXT NOT NULL, body TEXT);
CREATE TRIGGER IF NOT EXISTS seawall_changes_v1_prune AFTER INSERT ON seawall_changes_v1 WHEN NEW.id % 1024 = 0
BEGIN
    DELETE FROM seawall_changes_v1 WHERE id <= NEW.id - 100000;
END;

-- prices=products:id
DROP TRIGGER IF EXISTS seawall_5cae60618e52ca80_insert;
CREATE TRIGGER seawall_5cae60618e52ca80_insert AFTER INSERT ON "products"
BEGIN
    INSERT INTO seawall_changes_v1 (rule, body) SELECT '5cae60618e52ca80', json_array(CAST(NEW."id" AS TEXT));
END;
DROP TRIGGER IF EXISTS seawall_5cae60618e52ca80_update;
CREATE TRIGGER seawall_5cae60618e52ca80_update AFTER UPDATE ON "products"
BEGIN
    INSERT INTO seawall_changes_v1 (rule, body) SELECT '5cae60618e52ca80', json_array(CAST(OLD."id" AS TEXT));
    INSERT INTO seawall_changes_v1 (rule, body) SELECT '5cae60618e52ca80', json_array(CAST(NEW."id" AS TEXT)) WHERE json_array(CAST(NEW."id" AS TEXT)) IS NOT json_array(CAST(OLD."id" AS TEXT));
END;
DROP TRIGGER IF EXISTS seawall_5cae60618e52ca80_delete;
CREATE TRIGGER seawall_5cae60618e52ca80_delete AFTER DELETE ON "products"
BEGIN
    INSERT INTO seawall_changes_v1 (rule, body) SELECT '5cae60618e52ca80', json_array(CAST(OLD."id" AS TEXT));
END;
DROP TRIGGER IF EXISTS seawall_5cae60618e52ca80_before_insert;
DROP TRIGGER IF EXISTS seawall_5cae60618e52ca80_before_update;
INSERT INTO seawall_changes_v1 (rule) VALUES ('5cae60618e52ca80');
COMMIT;