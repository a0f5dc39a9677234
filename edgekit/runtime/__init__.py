"""Toolchains and boards: send the runner a job, deploy a bundle."""
