"""What every back end provides, and the rest of zyxf relies on."""
