project: tiffin
# The class behind `local`. Under that name, Feast records the database's absolute path, and a moved workspace breaks.
provider: feast.infra.passthrough_provider.PassthroughProvider
registry: data/registry.db
entity_key_serialization_version: 3
offline_store:
  type: tiffin.stores.feast_offline.AsOfOfflineStore
batch_engine:
  type: tiffin.stores.feast_engine.BulkEngine
# For Redis:
#   type: redis
#   connection_string: localhost:6379,password=${REDIS_PASSWORD}
online_store:
  type: sqlite
  path: data/online.db
