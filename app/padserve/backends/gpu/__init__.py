"""What the OpenCL and CUDA backends share: the kernels' source, and plans in the form that those read."""
