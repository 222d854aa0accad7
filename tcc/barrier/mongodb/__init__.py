"""The barrier on MongoDB, through PyMongo."""

from tcc.barrier.mongodb.backend import MongoBackend

__all__ = ["MongoBackend"]
