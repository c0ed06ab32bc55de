"""A table as a directory of Parquet files: writing them, reading them, and which of them count."""
