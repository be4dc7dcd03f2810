// Plays each animation. Without scripts, its last frame shows.
for (const controls of document.querySelectorAll(".controls")) {
    const frames = [...controls.parentElement.querySelectorAll(".frame")];
    const [button, slider] = controls.children;
    let timer = null;
    const show = (index) => {
        slider.value = index;
        frames.forEach((frame, own) => frame.setAttribute("display", own === index ? "inline" : "none"));
    };
    const play = (isPlaying) => {
        clearInterval(timer);
        timer = isPlaying ? setInterval(() => show((slider.valueAsNumber + 1) % frames.length), 250) : null;
        button.textContent = isPlaying ? "Pause" : "Play";
    };
    button.addEventListener("click", () => play(timer === null));
    slider.addEventListener("input", () => {
        play(false);
        show(slider.valueAsNumber);
    });
    play(!matchMedia("(prefers-reduced-motion: reduce)").matches);
}
