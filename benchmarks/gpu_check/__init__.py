"""The stages of the GPU kit, and what runs them. check_gpu.py lists them."""
