"""The point spread function of a telescope"""

import dLux
import dLux.utils


def run() -> dict:
    aperture = dLux.utils.circle(dLux.utils.pixel_coords(32, 1.0), 0.5)
    layers = [("aperture", dLux.layers.TransmissiveLayer(aperture, normalise=True))]
    telescope = dLux.AngularOpticalSystem(32, 1.0, layers, 16, 0.05)
    return {"image": telescope.propagate_mono(1e-6)}
