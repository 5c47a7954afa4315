"""Plans, schedules, buffers, events and launches, on the CPU and on CUDA. Private; it knows no physics."""
