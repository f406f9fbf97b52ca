"""A part keeps its colour on every chart, on the page and in a notebook."""

# Okabe and Ito's palette for colour-blind readers, without its black, which the dark theme would hide.
PALETTE = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#C9BD2C", "#8A8A8A")
BLUE, ORANGE, GREEN, PINK, SKY, RED, YELLOW, GREY = PALETTE
PALE = "rgba(138,138,138,0.4)"
COLOURS = {
    "weights": BLUE,
    "gradients": ORANGE,
    "optimizer": GREEN,
    "activations": PINK,
    "temporary": SKY,
    "communication": RED,
    "cache": YELLOW,
    "rollout": YELLOW,
    "uncounted": YELLOW,
    "context": GREY,
    "slack": PALE,
}
COLOURS |= {"kv_cache": COLOURS["cache"], "working": COLOURS["activations"], "overhead": COLOURS["context"]}
VERDICT_COLOURS = {"fits": GREEN, "tight": ORANGE, "oom": RED}
