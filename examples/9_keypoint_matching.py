"""Find an object in a cluttered image, at any rotation, from its keypoints and their descriptors."""

import numpy as np
from matplotlib import pyplot
from skimage import color, data, feature, transform

from mixtura import plot
from mixtura.registration import register


def detect_keypoints(image, n_keypoints):
    orb = feature.ORB(n_keypoints=n_keypoints)
    orb.detect_and_extract(image)
    return orb.keypoints[:, ::-1], orb.descriptors


face = color.rgb2gray(data.astronaut())[20:260, 110:340]
true_transform = transform.SimilarityTransform(scale=0.85, rotation=np.radians(130), translation=(440, 200))
scene = color.rgb2gray(data.coffee())
warped_face = transform.warp(face, true_transform.inverse, output_shape=scene.shape, cval=-1, order=1)
scene = np.where(warped_face >= 0, warped_face, scene)

source, source_features = detect_keypoints(face, 200)
target, target_features = detect_keypoints(scene, 800)
fit = register(source, target, "similarity", source_features=source_features, target_features=target_features)
print(fit.summary())
assert np.abs(fit.transform(source) - true_transform(source)).max() < 3

plot.matches(fit, source, target, images=(face, scene))
pyplot.savefig("keypoint_matching.png")
