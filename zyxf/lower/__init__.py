"""From a graph and a description of a device to a plan of kernels. Nothing here touches a driver."""
