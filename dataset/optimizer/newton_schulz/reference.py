def reference(x):
    gram = x @ x.T
    return 3.4445 * x + (2.0315 * gram @ gram - 4.775 * gram) @ x
