"""The keys that describe a run, the presets and recipes that fill them in, and run ids."""
