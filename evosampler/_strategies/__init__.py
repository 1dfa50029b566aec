"""The evolutionary algorithms. They are independent of studies and storages."""
