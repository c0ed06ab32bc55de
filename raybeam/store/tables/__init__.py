"""One table as a directory of Parquet files: their bytes, reading them, and which of them count."""
