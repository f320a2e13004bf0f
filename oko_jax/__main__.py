from oko_jax.cli import main

main()
