"""Estimators: arrays of coins and outcomes in, nats out."""
