workspace(name = "calm_jax_workspace")
