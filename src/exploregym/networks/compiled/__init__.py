"""numba passes over the weights of torch modules. The tests check each against autograd."""
