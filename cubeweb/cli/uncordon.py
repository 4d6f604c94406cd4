from functools import partial

from cubeweb.cli import cordon

configure = cordon.configure
run = partial(cordon.run, cordoned=False)
