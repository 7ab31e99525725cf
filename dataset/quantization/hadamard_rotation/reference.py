def reference(x, signs):
    return signs @ x @ signs / 32
