"""All SQL: migrations, the two drivers, and one module of queries per noun."""
