// Arithmatex has marked each equation with \( \) or \[ \], which KaTeX looks for by default.
document.querySelectorAll(".arithmatex").forEach((element) => renderMathInElement(element));
