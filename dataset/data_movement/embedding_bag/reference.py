def reference(names, table):
    return table[names].mean(1)
