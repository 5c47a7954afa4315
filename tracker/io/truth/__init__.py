"""The simulated particles and collisions beside the hits. Reconstruction never reads them."""
