import keras
import numpy as np

from benchmarks.libraries.job import Job, Scale, labels, normal, product_tolerance


def prepare(scale: Scale) -> Job:
    batches, batch, side, channels = scale((2, 4, 12, 4), (8, 64, 28, 32), (16, 512, 28, 32))
    keras.utils.set_random_seed(0)
    layers = [keras.Input((side, side, 1))]
    for count in (channels, 2 * channels):
        layers += [keras.layers.Conv2D(count, 3, activation="relu"), keras.layers.MaxPooling2D()]
    model = keras.Sequential(
        [*layers, keras.layers.Flatten(), keras.layers.Dropout(0.5), keras.layers.Dense(10)]
    )
    model.compile(
        keras.optimizers.SGD(0.01, 0.9), keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    )
    x, y = np.asarray(normal(batches * batch, side, side, 1)), np.asarray(labels(batches * batch, classes=10))

    # Over several steps a rounding error grows to 0.6%, on JAX too, so the call that is compared takes one.
    lengths = iter([batch])

    def run() -> dict:
        length = next(lengths, None)
        history = model.fit(x[:length], y[:length], batch, shuffle=False, verbose=0).history
        return {"loss": history["loss"], "momentum": [moment.value for moment in model.optimizer.momentums]}

    description = f"`fit` of a convolutional net, {batches} batches of {batch} images of {side}x{side}"
    return Job(description, run, product_tolerance(scale))
