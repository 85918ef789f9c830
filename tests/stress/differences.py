"""How much of a call's outcome must be PyTorch's: "all", "values" but no gradients, "shapes", or None."""

import re

# Each is searched for in the call's source, and the first that is found decides.
DIFFERENCES = [
    # PyTorch tries to allocate these sizes.
    (r"\*\*\d", None),
    # The same words mean something else there.
    (
        r"lib\.adaptive_max_pool1d|get_rng_state|unique_consecutive\(|functional\.(log_)?softmax\(.*, lib",
        None,
    ),
    # These have no classes.
    (r"Categorical.*\b0\b", None),
    # PyTorch leaves an empty tensor as it is, and samples as the tensors that they are.
    (r"(?i)pixel_?unshuffle.*\b0\b|Sampler.*tensor", None),
    # Fuselet promotes where PyTorch truncates a number, or goes by one operand's type.
    (r"(addcmul|addmm|baddbmm)\(.*(index|flags|int)|flags.*alpha=", None),
    (r"(Loss|_loss|kl_div|binary_cross_entropy|xlogy|_sequence|Bernoulli|to_parameters).*\.to\(", None),
    # No result is the right one.
    (
        r"empty|resize_|\.new\(|Tensor\(|DistributedSampler|searchsorted|bucketize|sorted=False|topk\(.*False",
        "shapes",
    ),
    # A setting that is not finite, or that makes the formula overflow. Such elements of a tensor do count.
    (r"^(?!.*spoiled).*(nan\b|inf\b|1e|300)|spoiled.*(1e30|(nan|inf)\).*(nan|inf)\b)", "shapes"),
    # Winograd's tiles and the padding spread what is not finite.
    (r"[Cc]onv.*spoiled", "shapes"),
    # Either of two equals may be picked, and NaN has no place in an order.
    (r"(kthvalue|median|mode|topk|sort|unique|quantile)\(.*(expand|flags|index|spoiled|\.to\()", "shapes"),
    # Bytes round either way, and these bounds cross.
    (r"(Upsampl|interpolate).*uint8|logit\(.*, (eps=)?(0\.9|1|2)", "shapes"),
    # PyTorch misses a milestone that is not an int, and its first threshold can be NaN.
    (r"MultiStepLR.*(tensor|1\.5|new)|Plateau.*threshold", "shapes"),
    # These bounds may cross, which only `validate_args` checks.
    (r"Uniform\(", "shapes"),
    # PyTorch's gradient is not the derivative, or rounding decides it.
    (r"logical_\w+_\(|(?i:cosine_?similarity)|acosh|hypot|np\.ones|uint8|bfloat16|spoiled", "values"),
    (r"(std|var|corrcoef).*(expand|\[\]|\(\)[,)])|[Ss]oftplus.*(\b0\b|False)", "values"),
]


def comparison_for(source):
    return next((how for pattern, how in DIFFERENCES if re.search(pattern, source)), "all")
