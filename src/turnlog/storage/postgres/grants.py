"""Rights to the tables that a migration adds."""


def granted_like_events(*relations: str) -> str:
    """SQL that gives each role the rights to new tables or views that it has to the events."""
    return f"""
DO $$ DECLARE held record; BEGIN
    FOR held IN
        SELECT privilege_type, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END AS who
        FROM pg_class, aclexplode(relacl) WHERE oid = 'turnlog_events'::regclass
    LOOP
        EXECUTE format('GRANT %s ON {", ".join(relations)} TO %s', held.privilege_type, held.who);
    END LOOP;
END $$;
"""
