"""The host side: long runs, sweeps, run folders and tuned settings."""
