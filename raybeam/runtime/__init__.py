"""How a run is computed: devices, threads, precision, memory and CUDA graphs."""
