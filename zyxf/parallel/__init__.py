"""Programs that are written for several devices, run on one."""
