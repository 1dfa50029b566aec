"""Train a small network on scikit-learn's digits. This script knows nothing of evohpo."""

import argparse

from sklearn.datasets import load_digits
from sklearn.metrics import log_loss
from sklearn.model_selection import train_test_split
from sklearn.neural_network import MLPClassifier

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--lr", type=float, default=0.001)
parser.add_argument("--layers", type=int, nargs="+", default=[32])
parser.add_argument("--optimizer", choices=["adam", "sgd"], default="adam")
parser.add_argument("--momentum", type=float, default=0.9)
arguments = parser.parse_args()

images, labels = load_digits(return_X_y=True)
x_train, x_val, y_train, y_val = train_test_split(images / 16, labels, random_state=0)
model = MLPClassifier(
    arguments.layers,
    solver=arguments.optimizer,
    learning_rate_init=arguments.lr,
    momentum=arguments.momentum,
    random_state=0,
)
for epoch in range(1, 21):
    model.partial_fit(x_train, y_train, classes=range(10))
    print(f"epoch {epoch}: val_loss={log_loss(y_val, model.predict_proba(x_val)):.4f}")
