"""Writing readings and alarms to PostgreSQL, or to whatever takes Influx line protocol."""
