"""Makes one launch of several kernels, once they are traced."""
