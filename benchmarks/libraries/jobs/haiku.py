import haiku as hk
import jax

from benchmarks.libraries.job import Job, Scale, adam_steps, cross_entropy, labels, normal, product_tolerance


def prepare(scale: Scale) -> Job:
    batch, side = scale((8, 16), (16, 64), (64, 224))
    blocks, channels = scale((1, (4, 4, 4, 4)), *2 * [(2, (64, 128, 256, 512))])

    @hk.without_apply_rng
    @hk.transform_with_state
    def model(images: jax.Array) -> jax.Array:
        network = hk.nets.ResNet(
            blocks_per_group=4 * (blocks,),
            num_classes=100,
            bottleneck=False,
            channels_per_group=channels,
            use_projection=(False, True, True, True),
            # By default the last layer is zero, and so are most gradients.
            logits_config={"w_init": hk.initializers.VarianceScaling()},
            initial_conv_config={"output_channels": channels[0]},
        )
        return network(images, is_training=True)

    images = normal(batch, side, side, 3)
    parameters, averages = jax.jit(model.init)(jax.random.key(0), images)

    def loss(parameters: hk.Params, images: jax.Array, y: jax.Array) -> jax.Array:
        return cross_entropy(model.apply(parameters, averages, images)[0], y)

    step = adam_steps(loss, parameters, images, labels(batch, classes=100))
    # Rounding just the images to TF32 moves JAX's own gradient by 6%, so the call that is compared has none.
    precisions = iter(["highest"])

    def run() -> dict:
        with jax.default_matmul_precision(next(precisions, None)):
            return step()

    description = f"A training step of ResNet-{8 * blocks + 2}, {batch} images of {side}x{side}"
    return Job(description, run, product_tolerance(scale))
