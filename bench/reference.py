"""The reference figures of PCA and Q on the synthetic array, and the stability of the SVD.

Run: python -m bench.reference
"""

import numpy as np

from gateway.offline.synthetic import SensorArray
from gateway.pca.fit import fit

BIASES = (0.5, 1, 2, 3)


def trial(seed, scale):
    """Test RMSE, the share of healthy rows over the Q limit, and that share for each bias and channel."""
    array = SensorArray(seed)
    pca = fit(array.sample(1000), 3, scale=scale)
    test = array.sample(1000)

    def over(rows):
        return np.mean(pca.project(rows).q > pca.q_limit)

    rmse = np.sqrt(np.mean((pca.reconstruct(pca.project(test).scores) - test) ** 2))
    return rmse, over(test), [[over(test + bias * unit) for unit in np.eye(16)] for bias in BIASES]


def trials(seeds, scale):
    return [np.array(column) for column in zip(*(trial(seed, scale) for seed in range(seeds)), strict=True)]


def stability(seed=0):
    """True singular values from 1 to 1e-10, with the relative errors of `fit` and of eigenvalues of XᵀX."""
    random = np.random.default_rng(seed)
    noise = random.standard_normal((200, 10))
    left = np.linalg.qr(noise - noise.mean(axis=0))[0]  # centred, so that centring changes nothing
    true = np.logspace(0, -10, 10)
    matrix = left * true @ np.linalg.qr(random.standard_normal((10, 10)))[0]
    by_svd = np.sqrt(fit(matrix, 3, scale="none").variances * 199)
    by_gram = np.sqrt(np.maximum(np.linalg.eigvalsh(matrix.T @ matrix)[::-1], 0))
    return true, np.abs(by_svd / true - 1), np.abs(by_gram / true - 1)


def main():
    rmse, healthy, biased = trials(20, "none")
    print("| unscaled, 20 seeds | mean ± sd | hardest channel |\n| --- | --- | --- |")
    print(f"| test RMSE | {rmse.mean():.4f} ± {rmse.std(ddof=1):.4f} | |")
    print(f"| healthy rows over the limit | {healthy.mean():.2%} ± {100 * healthy.std(ddof=1):.2f} | |")
    for bias, shares in zip(BIASES, biased.transpose(1, 0, 2), strict=True):
        spread = 100 * shares.mean(axis=1).std(ddof=1)
        print(f"| bias {bias} | {shares.mean():.1%} ± {spread:.1f} | {shares.min(axis=1).mean():.1%} |")

    print("\n| scale | RMSE | bias 2 over the limit | hardest channel |\n| --- | --- | --- | --- |")
    for scale in ("none", "standard", "noise"):
        rmse, _, biased = trials(20, scale)
        shares = biased[:, BIASES.index(2)]
        print(f"| {scale} | {rmse.mean():.3f} | {shares.mean():.1%} | {shares.min(axis=1).mean():.1%} |")

    print("\n| singular value | relative error, SVD | by way of XᵀX |\n| --- | --- | --- |")
    for row in zip(*stability(), strict=True):
        print("| {:.1e} | {:.1e} | {:.1e} |".format(*row))

    for label, options in (("auto", {"components": "auto"}), ("90% of the variance", {"variance": 0.9})):
        right = sum(fit(SensorArray(seed).sample(1000), **options).k == 3 for seed in range(20))
        print(f"\n{label}: k = 3 in {right} of 20 seeds")


if __name__ == "__main__":
    main()
