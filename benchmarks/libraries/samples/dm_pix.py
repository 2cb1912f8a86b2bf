"""Flips, blurs, rotates and recolours an image, and scores the result"""

import dm_pix
import jax


def run() -> dict:
    image = jax.random.uniform(jax.random.key(0), (24, 24, 3))
    blurred = jax.jit(lambda image: dm_pix.gaussian_blur(image, 1.0, 5))(image)
    return {
        "flipped": jax.pmap(dm_pix.flip_left_right)(image[None]),
        "rotated": dm_pix.rotate(image, 0.4),
        "hue": dm_pix.adjust_hue(image, 0.2),
        "crop": dm_pix.random_crop(jax.random.key(1), image, (8, 8, 3)),
        "scores": [dm_pix.ssim(image, blurred), dm_pix.psnr(image, blurred)],
    }
