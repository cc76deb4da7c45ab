// What outlives a reload. A browser may refuse storage, and the page then works without it.

function store(area) {
  // Gateways behind one host share its storage.
  const qualified = (name) => `mortise:${location.pathname}:${name}`;
  return {
    get(name) {
      try {
        return window[area].getItem(qualified(name));
      } catch {
        return null;
      }
    },
    set(name, value) {
      try {
        window[area].setItem(qualified(name), value);
      } catch {
        // Refused or full.
      }
    },
  };
}

export const lasting = store("localStorage");
export const thisTab = store("sessionStorage");
