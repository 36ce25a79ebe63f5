"""Where features live: Parquet history, Feast and Milvus."""
