"""An image in 2, 3 and 10 colors, with each one's size as a fraction of the original (section 9.1.1)."""

from matplotlib import pyplot
from sklearn.datasets import load_sample_image

from mixtura.images import quantize

image = load_sample_image("flower.jpg")

figure, axes = pyplot.subplots(1, 4, figsize=(16, 3.2), layout="constrained")
for ax, n_colors in zip(axes, (2, 3, 10), strict=False):
    quantized = quantize(image, n_colors)
    ax.imshow(quantized.image)
    ax.set_title(f"K = {n_colors}: {quantized.bits / (8 * image.size):.1%} of the bits")
axes[-1].imshow(image)
axes[-1].set_title("Original")
for ax in axes:
    ax.set_axis_off()
figure.savefig("image_compression.png")
