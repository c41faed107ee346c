// No random kernel that is seen to store twice to one element is accepted.

// RUN: %python %S/Inputs/random_kernels.py 1 300
