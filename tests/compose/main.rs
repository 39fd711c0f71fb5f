//! The docker-compose stack, driven from outside.
